"""Other people's formats and services: Kaixhin/Rainbow weights, ONNX, and experiment trackers."""
