"""What a training step does around the model: augmentation, the average and the teacher."""
