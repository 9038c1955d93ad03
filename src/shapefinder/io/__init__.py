"""Images, annotation formats, scale and attribute tables, the model file and the backbone's weights."""
