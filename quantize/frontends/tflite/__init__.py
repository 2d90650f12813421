"""The TFLite front end, which needs neither TensorFlow nor a TFLite runtime."""
