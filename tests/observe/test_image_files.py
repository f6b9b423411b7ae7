import pytest
from PIL import Image

from dtype_lint.observe.media import image_files
from tests.support.checkpoints import FIXTURES
from tests.support.running import cli

TEXT_MODEL = FIXTURES / "quantized/llama-bf16"


@pytest.mark.parametrize(
    ("kept", "most_pixels", "cause"),
    [(3, 10_000, "it is none of PNG"), (80, 10_000, "truncated"), (None, 99, "more than 99 pixels")],
)
def test_a_bad_image_is_refused_by_name(kept, most_pixels, cause, tmp_path, monkeypatch):
    path = tmp_path / "photo.png"
    Image.effect_noise((40, 30), 50).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    monkeypatch.setattr(image_files, "MAX_PIXELS", most_pixels)
    result = cli("check", TEXT_MODEL, "--image", path)
    assert (result.exit_code, str(path) in result.stderr, cause in result.stderr) == (2, True, True)
