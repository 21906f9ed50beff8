"""Driving a request's sequences through the engines, and counting what they cost."""
