recipes = None
