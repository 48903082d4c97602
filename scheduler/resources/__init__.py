"""What an allocation asks of a node, and picking its ports, devices and cores there."""
