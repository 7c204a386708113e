"""A hand as rigid bones and joint angles: the model, its fit to tracked joints, and the poses that follow from it."""
