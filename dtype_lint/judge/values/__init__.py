"""Does every stored value and scale fit?"""
