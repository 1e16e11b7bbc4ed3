"""All that knows pypto_pro, the language of tiles, pipes and flags."""
