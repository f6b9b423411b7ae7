"""`fix`: planning repairs, writing them into a new folder, and verifying it."""
