"""All that knows PyPTO's tensor language."""
