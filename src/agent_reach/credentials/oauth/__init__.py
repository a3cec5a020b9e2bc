"""OAuth 2 towards backends: finding the issuer, keeping tokens fresh, and connecting accounts."""
