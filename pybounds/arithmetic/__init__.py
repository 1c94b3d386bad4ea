"""What a kernel's arithmetic is declared to be: formats, hardware profiles and their combination."""
