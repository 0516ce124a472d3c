"""Writers of models and of their expected values. Most need PyTorch."""
