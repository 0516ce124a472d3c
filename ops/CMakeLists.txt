reprise_layer(ops reprise_runtime)
