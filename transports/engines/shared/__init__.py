"""What the engines have in common. Like them, it uses only the plug-in interface."""
