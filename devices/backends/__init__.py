"""The built-in backends: their rules here, their op lists in ops.toml."""
