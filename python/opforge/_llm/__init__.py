"""The ops of a language model's layers, other than attention."""
