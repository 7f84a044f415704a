from tfckpt._storage.formats.safetensors import write_safetensors as write_safetensors
