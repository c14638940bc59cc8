commands = None
