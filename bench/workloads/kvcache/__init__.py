"""`kvcache` plays an LLM serving trace as transfers of its KV cache."""
