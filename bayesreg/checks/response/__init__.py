"""Whether the likelihood suits the response: its kind, its spread, its zeros and its ends."""
