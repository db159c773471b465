"""One module a library, each with `prepare(workload) -> (run, final_return)`.

`run()` trains from scratch and returns the outcome; `final_return(outcome)` scores it. A module
is imported only by a worker in that library's own environment.
"""
