"""What a trained model is for: scoring raw clicks, export, and keeping a published one fresh."""
