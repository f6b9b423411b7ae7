"""Does the model still do its job?"""
