"""Text for people: counts and durations, URIs without their credentials, and safe CSV."""
