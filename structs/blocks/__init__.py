"""The blocks of Nomad's formats that Steppe's values have no fields for.

Most are for an executor, and are kept as JSON in a value's `extra`. These classes give them their
keys, HCL words, types and bounds. A field's default is what a parsed HCL block has for it, so one
that is None stays out of the JSON.
"""
