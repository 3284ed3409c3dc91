"""Makes one reply out of as many generations as it takes."""
