"""A kernel of pypto_pro as data, and what runs it. Nothing here needs the language."""
