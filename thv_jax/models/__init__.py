"""The Flax networks, the model directory that stores a trained one, and ONNX export."""
