"""NumPy's formats: .npy, .npz and a folder of .npy files."""
