"""The page that `multiagentrl watch` serves. docs/viewer.md follows a frame from a game to a canvas."""
