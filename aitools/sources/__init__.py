"""Arguments and stdin become named sources of bytes in a known format, before anything is masked."""
