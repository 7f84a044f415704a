"""Giving flat code its structure: a class for attention and for each repeated block, lists of those, and loops.

It works on the statements that the ops' rules wrote. A class or a loop is made only if, with the numbers of each use
put in, it gives just the statements that it replaces. So what the model computes never depends on what is found here.
"""
