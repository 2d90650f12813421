"""The front end for torch modules, with or without spiking neurons.

``model`` and ``spiking`` find out how to call the module. ``recording`` notes the operations of one
real run, and ``replay`` hands those that the output needs to the graph builder.
"""
