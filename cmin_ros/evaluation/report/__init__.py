"""The outputs of `cmin report`: an HTML page, and exports for other tools."""
