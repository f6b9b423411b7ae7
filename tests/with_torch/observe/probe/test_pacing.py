"""The probe's progress bar counts every pass over the weights."""

from tests.support import small_language_model as small
from tests.support.checkpoints import FIXTURES
from tests.support.progress import is_steady, shares_done


def test_with_many_prompts(tmp_path):
    model = small.write(tmp_path, small.tensors())
    prompts = [f"{'one bell ' * 50}{number}" for number in range(40)]
    assert is_steady(shares_done(model, probe=True, prompt=prompts)["Probing"], setback=0.2)


def test_with_the_images_of_an_autoencoder():
    assert is_steady(shares_done(FIXTURES / "tiny-vae", probe=True)["Probing"])
