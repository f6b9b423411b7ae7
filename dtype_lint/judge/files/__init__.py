"""Would a loader get a whole model?"""
