"""What the probe gives a model: texts, images and sounds, encoded and put into batches."""
