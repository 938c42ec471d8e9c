"""The page that `multiagentrl watch` serves.

Each panel's game has a new process, `panel_process.py`, in which `single_game.py` hosts the controller.
`frame_encoder.py` reduces each frame to what has changed, and `live_site.py` streams it to the browser.
In `static/`, `history.js` keeps the frames, `playback.js` is the clock, and `board.js` draws.
"""
