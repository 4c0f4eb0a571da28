"""The steps of a plan that look at several rows at once.

Privacy rests on three things that all of them keep. In a table of people they compare only rows of one person. Their
results depend on no order, chunking, thread or code. And no group's result depends on another group's rows.
"""
