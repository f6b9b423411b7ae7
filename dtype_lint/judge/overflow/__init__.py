"""Does every intermediate value fit fp16?"""
