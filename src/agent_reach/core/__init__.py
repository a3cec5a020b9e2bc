"""The vocabulary that every layer shares: request, answer, codes and handler."""
