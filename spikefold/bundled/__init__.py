"""The demo's trained model and its sample of Fashion-MNIST. NOTICE.txt credits the data."""
