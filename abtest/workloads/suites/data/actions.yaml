# One-parameter tools for generated suites: name, parameter, what it does, a request, and values to put in it.
- [get_weather, city, Get the weather in a city., "Weather in {}?", [Oslo, Lima, Cairo, Tokyo, Madrid, Sydney, Nairobi, Lisbon]]
- [read_file, path, Read a file., "Read the file {}", [setup.py, notes.txt, main.c, app.js, index.html, config.yaml, todo.md, data.csv]]
- [search_web, query, Search the web for a word., "Search the web for {}", [tides, comets, jazz, chess, whales, bridges, glaciers, tea]]
- [get_stock_price, ticker, Get the price of a stock., "Price of the stock {}?", [ACME, GLBX, INTK, VNDL, QRTZ, HLIO, NRTH, ZPHR]]
- [track_parcel, number, Track a parcel., "Track the parcel {}", [PX41, PX77, RB12, RB90, KT35, KT68, LM23, LM54]]
- [define_word, word, Give the definition of a word., "Define the word {}", [lucid, terse, brisk, quaint, candid, sparse, tacit, wary]]
- [restart_service, service, Restart a service., "Restart the service {}", [billing, search, mailer, gateway, cache, uploads, auth, reports]]
- [get_flight_status, flight, Get the status of a flight., "Status of flight {}?", [ZX101, ZX245, QV310, QV872, YT56, YT903, WK18, WK640]]
