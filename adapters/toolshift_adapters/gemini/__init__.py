"""Gemini Interactions and generateContent, on the Gemini API and Vertex."""
