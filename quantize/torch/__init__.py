"""The torch front end: a module becomes a float graph through ``torch.export``."""
