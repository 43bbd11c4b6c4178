from seqppl.chain._chain import Chain
