# The paper's recipe: flips, and no more.
augment = dict(flip=0.5)
