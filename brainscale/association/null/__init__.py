"""The null of `associate`: how an unrelated map with the same spatial covariance would agree with a gene.

Arrays in, arrays out. `geometry` says where the places lie, `parcels` which regions a map brings with it, and
`domains` which the genes show. `patches` pools the places, `components` lists the covariances that a map can
be a sum of, of which `expression_tree` gives some, and `reml` fits their weights. `by_place` and `by_region`
test genes under the fit, with the help of `sign_flips`. `model` joins them.
"""
