# What ILLUME++ adds to alignment. docs/recipes.md describes each setting.
augment = dict(flip=0.5, scale=(0.7, 1.4), restyle=0.5, colour=0.4, blur=0.3, mask=0.3)
average = dict(span=0.1)
teacher = dict(start=1 / 3, threshold=0.8, unsure=0.3, quota=(0.5, 2.0), zoom=1.5, learn_boxes=True)
balance = dict(power=0.5)
