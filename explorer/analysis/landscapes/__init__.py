"""How a method's measures change along an axis, such as memory."""
