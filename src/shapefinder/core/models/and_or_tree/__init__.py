"""The And-Or tree and its latent inference."""
