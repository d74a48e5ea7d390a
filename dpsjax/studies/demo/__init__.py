"""The demo: two simulated countries, and study files to edit."""
