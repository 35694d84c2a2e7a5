# A script. It writes OUTPUT, which names this build by a hash of SOURCES and of COMPILER. The
# compiler counts because it decides in which order a formula's arguments become nodes.
set(hashes "${COMPILER}")
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 id "${hashes}")
string(SUBSTRING ${id} 0 16 id)
file(WRITE ${OUTPUT}
     "namespace rowjit::runtime {\nconst char* build_id() { return \"${VERSION}-${id}\"; }\n}\n")
